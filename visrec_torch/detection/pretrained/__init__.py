"""A detector on the feature map of a frozen network.

`levels.py` chooses how finely images are seen, and `maps.py` runs the network once for each. `head.py` is all that is
learnt, by `training.py` with the losses of `losses.py`. `detector.py` puts the network and the head together.
"""
