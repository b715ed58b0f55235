# Which loans go bad? 4,454 real applications, learnt in one pass with nothing tuned.
# data/README.md has the table's credit and licence.
task: classification
target: default
positive: bad

source:
  path: data/credit_data.csv
