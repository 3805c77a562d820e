"""Linux on two emulated cores of a Sapphire Rapids, for the instructions that qemu lacks.

`BOCHS_ROOT` names the folder that `tests/runtime/fetch_bochs.sh` has filled.

Bochs 3.0 has AMX but not XFD, without which Linux does not enable it, so Linux is told that it has.
Linux then saves each thread's tile configuration, but not its tiles. Run one program at a time.
Bochs also faults on some gathers whose indices are in `zmm16` or above.
"""

import base64
import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(os.environ.get("BOCHS_ROOT", "/")).absolute()
IS_INSTALLED = "BOCHS_ROOT" in os.environ

_BOOT = [
    "default linux initrd=initrd console=ttyS0,115200 mitigations=off cryptomgr.notests",
    "setcpuid=324",  # XFD.
    "nopcid no5lvl ibt=off nousershstk",  # Or Bochs refuses to return from a call of the BIOS.
    "maxcpus=1",  # The other core would run stale code while Linux patches itself.
    "panic=-1 reboot=t",  # Bochs ends at a reset.
]
_MACHINE = f"""
cpu: model=sapphire_rapids, count=2, ips=100000000, reset_on_triple_fault=0
megs: 512
romimage: file={ROOT}/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file={ROOT}/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
log: log
error: action=ignore
panic: action=fatal
"""
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /sys; mount -t sysfs none /sys
echo 1 >/sys/devices/system/cpu/cpu1/online || reboot -f
cd {folder}
sh script
dmesg -n 1
echo BEGIN; tar -c results | base64; echo END
stty sane  # Waits until all has been sent.
reboot -f
"""


def _fill_disk(folder, files, disk):
    """The programs in `folder` keep their paths, and get this machine's C library."""
    shutil.copytree(folder, files / folder.relative_to("/"))
    listed = subprocess.check_output(["ldd", "/bin/sh"], text=True)
    libc, loader = map(Path, re.findall(r"/\S+/(?:libc\.so|ld-linux)\S+", listed))
    copies = {path: path for path in (libc, libc.with_name("libm.so.6"), loader)}
    for source, place in (copies | {ROOT / "usr/bin/busybox": Path("/bin/busybox")}).items():
        (files / place.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, files / place.relative_to("/"))
    (files / "init").write_text(_INIT.format(folder=folder))
    (files / "init").chmod(0o755)

    disk.mkdir()
    archive = f"find . | bin/busybox cpio -o -H newc > {disk}/initrd"
    subprocess.run(archive, shell=True, cwd=files, check=True)
    shutil.copy(max(ROOT.glob("boot/vmlinuz-*")), disk / "linux")
    shutil.copy(ROOT / "usr/lib/ISOLINUX/isolinux.bin", disk)
    shutil.copy(ROOT / "usr/lib/syslinux/modules/bios/ldlinux.c32", disk)
    (disk / "isolinux.cfg").write_text(" ".join(_BOOT) + "\n")


def run_script(folder, scratch):
    """Like `sh script` in `folder`, of whose changes those under `results` come back."""
    libraries = ROOT / "usr/lib/x86_64-linux-gnu"
    settings = {"TERM": "dumb", "LTDL_LIBRARY_PATH": f"{libraries}/bochs/plugins"}

    def run(program, *words):
        loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
        command = [*loader, ROOT / "usr/bin" / program, *words]
        options = {"cwd": scratch, "env": settings, "capture_output": True, "timeout": 1800}
        return subprocess.run(command, input=b"continue\n", **options).stderr.decode()

    _fill_disk(folder, scratch / "files", scratch / "disk")
    (scratch / "machine").write_text(_MACHINE)
    bootable = "-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table".split()
    errors = run("genisoimage", "-quiet", "-o", "boot.iso", *bootable, "disk")
    errors += run("bochs-bin", "-q", "-f", "machine")
    assert (scratch / "console").exists(), errors
    console = (scratch / "console").read_text()
    sent = re.search(r"BEGIN\n(.*)END\n", console, re.DOTALL)
    assert sent, console
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(sent[1]))) as results:
        for member in filter(tarfile.TarInfo.isfile, results):
            (folder / member.name).write_bytes(results.extractfile(member).read())
