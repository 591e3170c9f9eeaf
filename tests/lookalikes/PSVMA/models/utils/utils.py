import sys


class ReDirectSTD:
    def __init__(self):
        self.console, sys.stdout = sys.stdout, self

    def write(self, text):
        self.console.write(text)

    def flush(self):
        self.console.flush()

    def __del__(self):
        self.console.close()
