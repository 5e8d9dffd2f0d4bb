# Machines that you own, reached by SSH. Start it with RAY_UP_enable_autoscaler_v2=0, or no worker
# joins. See docs/ray-clusters.md.
cluster_name: tunefleet
provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]
auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/id_ed25519
# Run `ray up` from the checkout, with your configs and model files in it.
file_mounts: {"~/tunefleet": "."}
rsync_exclude: ["**/.git", "**/.venv", "**/__pycache__", "/runs"]
setup_commands:
  - (python3.14 -c 'import ensurepip' && command -v tmux) || (sudo apt-get update && sudo apt-get install -y python3.14-venv tmux)
  - test -x ~/venv/bin/pip || (python3.14 -m venv ~/venv && echo "source ~/venv/bin/activate" >> ~/.bashrc)
  - ~/venv/bin/pip install -c ~/tunefleet/constraints.txt -e "$HOME/tunefleet[cluster,cuda]"
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
