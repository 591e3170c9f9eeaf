def get_attributes_info(name):
    return {"input_dim": 312, "n": 200, "m": 50, "g": 28}
