# First write the CSV files: python prices.py
agent: ppo
env:
  id: ./battery.py:Battery
  kwargs: {prices: train.csv}
  info: {cycles: sum}
steps: 20k
eval:
  episodes: 20
  env_kwargs: {prices: validation.csv, wear_cost: 0}
  test_env_kwargs: {prices: test.csv}
