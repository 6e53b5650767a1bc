self_training = dict(objective='soft', decay=0.995, threshold=0.6)
