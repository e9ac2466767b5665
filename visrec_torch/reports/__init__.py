"""An experiment's report: a page of blocks, which the sections that its config lists produce."""
