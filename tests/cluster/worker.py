"""The least that serves as a Remote Workers API worker for the tests. It has no sandbox, and is not for real use.

Usage: worker.py SERVER INSTANCE FOLDER NAME
"""

import fcntl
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
transfers = ThreadPoolExecutor(4)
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


def save(file, path):
    path.write_bytes(read(file.digest))
    path.chmod(0o755 if file.is_executable else 0o644)
    # As real workers may, it gives every file the same time.
    os.utime(path, (0, 0))


def lay_out(digest, path, written=None):
    """At the top, folders that are not in `written` are made once and linked to."""
    path.mkdir(exist_ok=True)
    directory = api.Directory.FromString(read(digest))
    list(transfers.map(lambda file: save(file, path / file.name), directory.files))
    for link in directory.symlinks:
        (path / link.name).symlink_to(link.target)
    for inner in directory.directories:
        if written is None or inner.name in written:
            lay_out(inner.digest, path / inner.name)
            continue
        kept = Path(folder, inner.digest.hash)
        with kept.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not kept.exists():
                lay_out(inner.digest, fresh := Path(tempfile.mkdtemp(dir=folder)))
                fresh.rename(kept)
        (path / inner.name).symlink_to(kept)


def run(action):
    command, result = api.Command.FromString(read(action.command_digest)), api.ActionResult()
    with tempfile.TemporaryDirectory(dir=folder) as root:
        lay_out(action.input_root_digest, Path(root), {"tmp", *(path.split("/")[0] for path in command.output_paths)})
        print(*command.arguments, flush=True)
        environment = {variable.name: variable.value for variable in command.environment_variables}
        result.execution_metadata.execution_start_timestamp.GetCurrentTime()
        done = subprocess.run(command.arguments, cwd=root, env=environment, capture_output=True, check=False)
        result.execution_metadata.execution_completed_timestamp.GetCurrentTime()
        result.exit_code = done.returncode
        result.stdout_digest.CopyFrom(write(done.stdout))
        result.stderr_digest.CopyFrom(write(done.stderr))
        for path in command.output_paths:
            if (file := Path(root, path)).is_file():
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
