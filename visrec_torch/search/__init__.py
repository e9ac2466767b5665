"""Search photos and videos by object class. Only the work of detecting and of showing pictures imports torch."""
