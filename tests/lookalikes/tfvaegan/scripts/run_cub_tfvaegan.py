import os

os.system("CUDA_VISIBLE_DEVICES=7 NOTE=kept  python train_images.py --dataroot datasets --nepoch 300")
