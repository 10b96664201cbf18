# Three small convolutions from random weights, for the demo.
backbone = dict(type="TinyConvNet", channels=[8, 16, 32], bn_frames=200)
