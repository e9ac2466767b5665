# Arguments of Lightning's Trainer.
accelerator: auto  # CUDA where there is one, else the CPU
devices: 1
logger: false
