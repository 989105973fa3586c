"""Runs the step that each line of standard input names, and prints a line when it ends."""

import asyncio
import json
import os
import sys
import threading
import traceback
from typing import Any

import steps
from clients import Clients

printing = threading.Lock()


def run(request: "dict[str, Any]") -> None:
    # If a route comes very quickly, the client opens its stream on the caller's thread. That
    # fails without an event loop, which only the main thread has by default.
    asyncio.set_event_loop(asyncio.new_event_loop())
    error = ""
    try:
        step = getattr(steps, request["step"])
        step(Clients(request["address"], request["name"]), *request["args"])
    except Exception:
        error = traceback.format_exc()
    with printing:
        print(json.dumps({"id": request["id"], "error": error}), flush=True)


for line in sys.stdin:
    threading.Thread(target=run, args=(json.loads(line),), daemon=True).start()
os._exit(0)  # a plain exit would wait for the clients' threads
