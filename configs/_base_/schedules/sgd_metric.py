# For heads without weights: 1e-3 on the mean loss of one episode, restated for the sum over 25 queries
# and 16 episodes an update.
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=1e-3 * 16 / 25, fused=True))
