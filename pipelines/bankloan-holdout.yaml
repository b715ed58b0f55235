# The textbook way to classify the loans: logistic regression by SGD with an L2 penalty, on 80% of
# the rows, stopped early on a validation share, and scored on the other 20%.
# data/README.md has the table's credit and licence.
task: classification
target: default
positive: bad

source:
  path: data/credit_data.csv

model:
  loss: log_loss
  penalty: l2
  alpha: 1e-4
  learning_rate: invscaling
  eta0: 0.1

training:
  epochs: 100
  holdout: 0.2
  seed: 1
  early_stopping: true
  validation_fraction: 0.1
