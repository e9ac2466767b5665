"""From a config to a trained model, its metrics and its report."""

CONFIG_PACKAGE = "visrec_torch.conf"
