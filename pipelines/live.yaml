# Learn from a file while it is being written. In one terminal, replay the loans into it:
#
#   python feeder.py data/credit_data.csv feed/loans.csv
#
# and in another, run this pipeline. Stop either, however you like, and start it again.
# data/README.md has the table's credit and licence.
task: classification
target: default
positive: bad

source:
  path: feed/loans.csv
  follow: true

output:
  predictions: runs/live/predictions.csv
