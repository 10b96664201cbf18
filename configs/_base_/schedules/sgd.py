# TRX's recipe: plain SGD at a constant rate. The loss is summed over an episode's queries.
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=1e-3, fused=True))
