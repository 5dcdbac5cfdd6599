"""The least that serves as a Remote Workers API worker for the tests. It has no sandbox, and is not for real use.

Usage: worker.py SERVER INSTANCE FOLDER NAME
"""

import functools
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import grpc
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as api
from buildgrid._protos.google.bytestream import bytestream_pb2, bytestream_pb2_grpc
from buildgrid._protos.google.devtools.remoteworkers.v1test2 import bots_pb2, bots_pb2_grpc

server, instance, folder, name = sys.argv[1:]
channel = grpc.insecure_channel(server, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)])
streams, bots = bytestream_pb2_grpc.ByteStreamStub(channel), bots_pb2_grpc.BotsStub(channel)
Path(folder).mkdir(exist_ok=True)


def read(digest):
    request = bytestream_pb2.ReadRequest(resource_name=f"{instance}/blobs/{digest.hash}/{digest.size_bytes}")
    return b"".join(part.data for part in streams.Read(request)) if digest.size_bytes else b""


def write(data):
    digest, step = api.Digest(hash=hashlib.sha256(data).hexdigest(), size_bytes=len(data)), 1 << 20
    resource = f"{instance}/uploads/{name}/blobs/{digest.hash}/{len(data)}"
    if data:
        streams.Write(
            bytestream_pb2.WriteRequest(
                resource_name=resource, write_offset=at, data=data[at : at + step], finish_write=at + step >= len(data)
            )
            for at in range(0, len(data), step)
        )
    return digest


@functools.cache
def directory_at(hash_, size):
    return api.Directory.FromString(read(api.Digest(hash=hash_, size_bytes=size)))


def save(file, path):
    kept = Path(folder, f"{name}-{file.digest.hash}-{file.is_executable}")
    if not kept.exists():
        kept.write_bytes(read(file.digest))
        kept.chmod(0o555 if file.is_executable else 0o444)
        # As real workers may, it gives every file the same time.
        os.utime(kept, (0, 0))
    path.hardlink_to(kept)


def lay_out(digest, path):
    path.mkdir(exist_ok=True)
    directory = directory_at(digest.hash, digest.size_bytes)
    for file in directory.files:
        save(file, path / file.name)
    for link in directory.symlinks:
        (path / link.name).symlink_to(link.target)
    for inner in directory.directories:
        lay_out(inner.digest, path / inner.name)


def run(action):
    command, result = api.Command.FromString(read(action.command_digest)), api.ActionResult()
    with tempfile.TemporaryDirectory(dir=folder) as root:
        lay_out(action.input_root_digest, Path(root))
        print(*command.arguments, flush=True)
        start = Path(root, command.working_directory)
        environment = {variable.name: variable.value for variable in command.environment_variables}
        result.execution_metadata.execution_start_timestamp.GetCurrentTime()
        done = subprocess.run(command.arguments, cwd=start, env=environment, capture_output=True, check=False)
        result.execution_metadata.execution_completed_timestamp.GetCurrentTime()
        result.exit_code = done.returncode
        result.stdout_digest.CopyFrom(write(done.stdout))
        result.stderr_digest.CopyFrom(write(done.stderr))
        for path in command.output_paths:
            if (file := start / path).is_file():
                digest = write(file.read_bytes())
                result.output_files.add(path=path, digest=digest, is_executable=os.access(file, os.X_OK))
    return result


def update(session):
    return bots.UpdateBotSession(bots_pb2.UpdateBotSessionRequest(name=session.name, bot_session=session), timeout=6)


def serve():
    session = bots_pb2.BotSession(bot_id=name, status=bots_pb2.OK)
    session = bots.CreateBotSession(bots_pb2.CreateBotSessionRequest(parent=instance, bot_session=session), timeout=6)
    while True:
        if not session.leases:
            session = update(session)
            continue
        action, session.leases[0].state = api.Action(), bots_pb2.ACTIVE
        session.leases[0].payload.Unpack(action)
        session, running = update(session), ThreadPoolExecutor(1).submit(run, action)
        while wait([running], timeout=2).not_done:
            session = update(session)
        for lease in session.leases:
            lease.state = bots_pb2.COMPLETED
            if error := running.exception():
                lease.status.code, lease.status.message = grpc.StatusCode.FAILED_PRECONDITION.value[0], str(error)
            else:
                lease.result.Pack(running.result())
        session = update(session)


while True:
    try:
        serve()
    except grpc.RpcError as error:
        print(error, file=sys.stderr, flush=True)
        time.sleep(1)
