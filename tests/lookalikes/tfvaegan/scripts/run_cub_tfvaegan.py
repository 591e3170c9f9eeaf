import os

os.system("CUDA_VISIBLE_DEVICES=7 NOTE=kept  python train_images.py --dataroot datasets --attSize 312 --nepoch 300")
