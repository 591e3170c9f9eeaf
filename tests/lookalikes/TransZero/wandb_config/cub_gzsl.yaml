num_class:
  value: 200
dim_f:
  value: 2048
epochs:
  value: 200
random_seed:
  value: 0
lambda_reg:
  value: 0.005
balance:
  value: False
device:
  value: cuda:0
