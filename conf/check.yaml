defaults:
  - data: ???
  - experiment: null  # to see the data as this one takes it
  - _self_
