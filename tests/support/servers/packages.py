"""Small but real conda channels and package indexes, written to a folder."""

import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path


def tarball(files, mode="w:bz2"):
    """`files` maps names to bytes, to text, or for a symbolic link, to a Path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode, member.mtime = 0o755, 1_700_000_000
            if isinstance(content, Path):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            content = content.encode() if isinstance(content, str) else content
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def conda_package(index, files):
    paths = [{"_path": n, "path_type": "softlink" if isinstance(c, Path) else "hardlink"} for n, c in files.items()]
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    return tarball(info | files)


def wheel(name, version, requires=(), tag="py3-none-any", files=None, home=None):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += f"Project-URL: Source, {home}\n" * bool(home)
    metadata += "".join(f"Provides-Extra: {line.split()[-1][1:-1]}\n" for line in requires if "extra ==" in line)
    files = dict(files or {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"})
    files[f"{stem}.dist-info/METADATA"] = metadata + "".join(f"Requires-Dist: {line}\n" for line in requires)
    files[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in (*files, record))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return f"{stem}-{tag}.whl", buffer.getvalue()


class Channel:
    def __init__(self, folder):
        self.folder, self.records = folder, {"linux-64": {}, "linux-aarch64": {}, "noarch": {}}

    def add(self, name, version, build="0", depends=(), constrains=(), files=None, subdir="linux-64"):
        index = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
        index |= {"depends": list(depends), "constrains": list(constrains)}
        data, filename = conda_package(index, files or {}), f"{name}-{version}-{build}.tar.bz2"
        path = self.folder / subdir / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.with_name(f"{filename}.tampered").write_bytes(conda_package(index, {"surprise": "!"}))
        hashes = {"sha256": hashlib.sha256(data).hexdigest(), "md5": hashlib.md5(data).hexdigest()}
        self.records.setdefault(subdir, {})[filename] = index | hashes | {"size": len(data)}

    def publish(self):
        for subdir, records in self.records.items():
            (self.folder / subdir).mkdir(parents=True, exist_ok=True)
            document = {"info": {"subdir": subdir}, "packages": records, "packages.conda": {}}
            (self.folder / subdir / "repodata.json").write_text(json.dumps(document))


class Index:
    def __init__(self, folder, hashes=True):
        self.folder, self.hashes = folder, hashes

    def add_file(self, name, filename, data):
        folder = self.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / filename).write_bytes(data)
        link = filename.replace("+", "%2B") + (f"#sha256={hashlib.sha256(data).hexdigest()}" if self.hashes else "")
        with (folder / "index.html").open("a") as page:
            page.write(f'<a href="{link}">{filename}</a>\n')
        return folder / filename

    def add(self, name, version, requires=(), tag="py3-none-any", files=None, home=None):
        path = self.add_file(name, *wheel(name, version, requires, tag, files, home))
        path.with_name(f"{path.name}.tampered").write_bytes(wheel(name, version, requires, tag, {"surprise": "!"})[1])

    def add_sdist(self, name, version, files):
        stem = f"{name.replace('-', '_')}-{version}"
        return self.add_file(name, f"{stem}.tar.gz", tarball({f"{stem}/{k}": v for k, v in files.items()}, "w:gz"))
