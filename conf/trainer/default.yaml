# Arguments of Lightning's Trainer.
accelerator: auto  # CUDA where there is one, else the CPU
devices: 1  # processes, or GPUs
max_time: null  # DD:HH:MM:SS, after which the run stops at the end of its round
logger: null  # logger=csv or logger=tensorboard, or any of Lightning's
