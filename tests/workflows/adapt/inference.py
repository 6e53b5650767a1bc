"""Predictions of MMDetection's own DetInferencer. As a program, it never imports mmda."""

import pickle
import sys
import warnings


def infer(config, weights, image):
    from mmdet.apis import DetInferencer

    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        inferencer = DetInferencer(str(config), str(weights), 'cpu', show_progress=False)
        sample = inferencer(str(image), return_datasamples=True)['predictions'][0]
    return dict(sample.pred_instances.items()), inferencer.model.dataset_meta['classes']


if __name__ == '__main__':
    image, result, *folders = sys.argv[1:]
    sys.modules['mmda'] = None  # Any import of it now fails.
    found = [infer(f'{folder}/config.py', f'{folder}/model.pth', image) for folder in folders]
    with open(result, 'wb') as file:
        pickle.dump(found, file)
