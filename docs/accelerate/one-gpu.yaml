compute_environment: LOCAL_MACHINE
distributed_type: "NO"
mixed_precision: "no" # the recipe then chooses what the GPU has
num_machines: 1
num_processes: 1
