# A CPU head, and up to four spot nodes with four GPUs each. See docs/ray-clusters.md.
cluster_name: tunefleet
max_workers: 4
idle_timeout_minutes: 5
provider: {type: gcp, region: us-central1, availability_zone: us-central1-a, project_id: YOUR_PROJECT}
auth: {ssh_user: ubuntu}
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it trains nothing
    node_config:
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            sourceImage: YOUR_IMAGE # Ubuntu 26.04 with NVIDIA's driver
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      machineType: g2-standard-48 # comes with four L4 GPUs
      disks: *disk
      scheduling: [{preemptible: true, provisioningModel: SPOT, onHostMaintenance: TERMINATE}]
      serviceAccounts:
        - email: YOUR_SERVICE_ACCOUNT # may use the bucket
          scopes: ["https://www.googleapis.com/auth/cloud-platform"]
# Run `ray up` from the checkout, with your configs and model files in it.
file_mounts: {"~/tunefleet": "."}
rsync_exclude: ["**/.git", "**/.venv", "**/__pycache__", "/runs"]
setup_commands:
  - (python3.14 -c 'import ensurepip' && command -v tmux) || (sudo apt-get update && sudo apt-get install -y python3.14-venv tmux)
  - test -x ~/venv/bin/pip || (python3.14 -m venv ~/venv && echo "source ~/venv/bin/activate" >> ~/.bashrc)
  - ~/venv/bin/pip install -c ~/tunefleet/constraints.txt -e "$HOME/tunefleet[cluster,cuda]" google-api-python-client cryptography
head_setup_commands: [] # Ray's defaults would pin old cloud clients
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
