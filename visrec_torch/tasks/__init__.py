"""One LightningModule for each kind of training."""
