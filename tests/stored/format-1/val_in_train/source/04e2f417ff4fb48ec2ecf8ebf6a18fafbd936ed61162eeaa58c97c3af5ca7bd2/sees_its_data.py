"""A trainable whose metrics are checksums of the images that it is given."""

import zlib


class SeesItsData:
    def __init__(self, params, context):
        self.data = context.data

    def train_epoch(self, epoch):
        train, validation = (
            zlib.crc32(split.images.tobytes() + split.labels.tobytes())
            for split in (self.data.train, self.data.validation)
        )
        return {"val_accuracy": 1.0, "train": train, "validation": validation}

    def save(self, directory):
        pass

    def load(self, directory):
        pass
