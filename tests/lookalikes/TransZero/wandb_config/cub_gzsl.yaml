num_class:
  value: 200
dim_f:
  value: 2048
epochs:
  value: 200
balance:
  value: False
device:
  value: cuda:0
