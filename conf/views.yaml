# @package _global_
# What the experiments on turning objects share.
sample: turntable
real_command: python train.py experiment=${name} data=coil100
metric: error

model:
  folds: 5  # for a set with no test views of its own
  frame: {_target_: visrec_torch.features.Frame, longest: 128}
  studies:
    robustness: {_target_: visrec_torch.tasks.classification.robustness.Robustness, tables: "${tables}", method: "${model.keep}"}

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  tables:
    _target_: visrec_torch.reports.objects.corruption_tables
    tables: ${tables}
    printed: [clean, noise_250, shift_10, window_10]
  examples:
    _target_: visrec_torch.reports.objects.corruption_examples
    conditions: [clean, noise_100, noise_250, shift_10, window_10, columns_2_rows_2]
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
