"""A model is trained and saved, and a fresh one loads the weights to predict."""

import io

import torch
from torch import nn


def make_model():
    return nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 4))


def train(file):
    model = torch.compile(make_model(), backend="eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(8, 10)).square().mean().backward()
    optimizer.step()
    torch.save(model.state_dict(), file)


def predict(file):
    model = make_model()
    model.load_state_dict(torch.load(file))
    return model.eval()(torch.randn(2, 10))


def program():
    torch.manual_seed(0)
    file = io.BytesIO()
    train(file)
    file.seek(0)
    print(predict(file))


if __name__ == "__main__":
    program()
