# Simple linear regression as it is worked by hand: the total paid out, from the number of claims.
#
# The rows here are GENERATED, in the shape of the Swedish auto insurance table (see
# data/README.md). If you have the real table, point at it as it is, title lines and all:
#
#   stream-sgd run insurance.yaml --source path/to/the/table --run-dir runs/sweden
task: regression
target: paid

source:
  path: data/insurance_generated.csv
  columns: [claims, paid]

model:
  learning_rate: constant
  eta0: 1e-6
  scale: false

training:
  epochs: 1000
  holdout: 0.3
  seed: 1
  shuffle: false
