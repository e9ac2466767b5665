# What training and evaluation share.
seed: 0
output_dir: null  # outputs/<name>-<hash of the config>
overwrite: false
task: classification  # or detection, parts, self_training, subspace
metric: accuracy  # error, balanced_accuracy or balanced_error: what the table shows and a sweeper is given

hydra:  # it writes nothing of its own but a sweep's summary
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${sweep_dir:${output_dir},${oc.select:name,experiments}}
    subdir: .  # each job finds its own folder
  callbacks:
    folder: {_target_: visrec_torch.run.sweeps.SettleFolder}
  hydra_logging:
    loggers: {httpx: {level: WARNING}, timm: {level: WARNING}}
  job:
    chdir: false
