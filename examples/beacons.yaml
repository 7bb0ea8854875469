# To compare with a network that sees one flat vector, add --set agent.encoder=flat.
env: {id: ./beacons.py:Beacons, n_envs: 8}
agent:
  name: ppo
  encoder: ./attention.py:Attention
  activation: relu
  lr: 3e-3
  lr_decay: true
  gamma: 0.3
  n_steps: 64
  batch_size: 128
  n_epochs: 6
preset: none
steps: 10k
eval: {test_episodes: 100}
