compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no" # the recipe then chooses what the GPU has
num_machines: 2
num_processes: 8 # over all nodes
main_process_port: 29500
rdzv_backend: static
same_network: true
