"""The service that one would write in an afternoon, for `wire.py` to compare with."""

import numpy as np
from fastapi import FastAPI, WebSocket
from hmmlearn import _hmmc
from pydantic import BaseModel

app = FastAPI()


class Request(BaseModel):
    scores: list[list[float]]
    transitions: list[list[float]]


class Reply(BaseModel):
    states: list[int]
    total_score: float


@app.post("/decode")
def decode(request: Request) -> Reply:
    moves = np.array(request.transitions)
    total, states = _hmmc.viterbi(np.ones(len(moves)), moves, np.array(request.scores))
    return Reply(states=states.tolist(), total_score=total)


@app.post("/empty")
@app.get("/readyz")
async def empty() -> None:
    pass


@app.websocket("/echo")
async def echo(socket: WebSocket) -> None:
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)
