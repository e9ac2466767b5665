# @package trainer.logger
_target_: lightning.pytorch.loggers.TensorBoardLogger
save_dir: null  # the output folder
default_hp_metric: false
