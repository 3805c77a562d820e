#!/usr/bin/env bash
# Unpacks Debian 13's Bochs, and a Linux for it to boot, into a folder. It installs nothing.
#
#   tests/runtime/fetch_bochs.sh build/bochs
#   BOCHS_ROOT=build/bochs pytest -m slow tests/lowering/test_amx.py
set -euo pipefail
root=$(realpath --canonicalize-missing "$1")
work=$(mktemp --directory)
trap 'rm -r "$work"' EXIT
cd "$work"
mkdir -p "$root" lists/partial archives/partial none
touch status
for suite in trixie trixie-backports; do
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "http://deb.debian.org/debian $suite main"
done >sources.list
own=(-o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts="$work/none"
  -o Dir::State::lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work")

apt-get "${own[@]}" --quiet update
apt-get "${own[@]}" --quiet --yes install --download-only --no-install-recommends \
  bochs bochs-term bochsbios vgabios busybox-static genisoimage isolinux syslinux-common
for package in archives/*.deb; do dpkg --extract "$package" "$root"; done

# Linux has `setcpuid` from 6.15 on.
kernel=$(apt-cache "${own[@]}" search --names-only '^linux-image-6\.1[5-9].*[0-9]-cloud-amd64$')
apt-get "${own[@]}" --quiet download "${kernel%% *}"
dpkg --fsys-tarfile linux-image-*.deb | tar --extract --directory "$root" ./boot
