# Arguments of Lightning's Trainer.
accelerator: auto  # CUDA where there is one, else the CPU
devices: 1  # processes, or GPUs
logger: null  # logger=csv or logger=tensorboard, or any of Lightning's
