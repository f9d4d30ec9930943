#!/usr/bin/env bash
# Installs `hostwatch watch` as a systemd service on this machine. Run it again to upgrade.
#
#   sudo deploy/install.sh --project ID...      or --subscription PATH; then --dataset ID, if you want it
#
# The current folder holds hostwatch.yaml, and hostwatch.env with a NAME=VALUE line for each `env:` secret.
# A service that is running is left alone until the new release has passed its checks with the new config.
set -euo pipefail
umask 022

fail() {
  echo "install.sh: $*" >&2
  exit 2
}

(($#)) || fail "usage: sudo deploy/install.sh --project ID... | --subscription PATH"
[[ -f hostwatch.yaml ]] || fail "there is no hostwatch.yaml in this folder"
[[ $(id -u) == 0 ]] || fail "run it as root"

clone=$(cd "$(dirname "$0")/.." && pwd)
root=${DESTDIR:-}
etc=$root/etc/hostwatch
releases=$root/opt/hostwatch-releases

if ! python3 -c 'import ensurepip' 2>/dev/null; then
  # A new VM may still be updating itself, and holding apt's locks.
  for _ in {1..30}; do
    apt-get update -qq && break
    sleep 10
  done
  apt-get install -y -qq -o DPkg::Lock::Timeout=600 python3-venv
fi
id hostwatch &>/dev/null || useradd --system hostwatch

mkdir -p "$etc" "$releases" "$root/usr/local/bin" "$root/etc/systemd/system"
release=$(mktemp -d "$releases/XXXXXX")
trap 'rm -rf "$release" "$etc/hostwatch.yaml.new" "$etc/environment.new"' EXIT
chmod 755 "$release"
python3 -m venv "$release"
"$release/bin/pip" install --quiet --no-cache-dir "$clone"

install -m 644 hostwatch.yaml "$etc/hostwatch.yaml.new"
install -m 600 /dev/null "$etc/environment.new"
# With no new secrets, those that are installed stay.
secrets=hostwatch.env
[[ -f $secrets ]] || secrets=$etc/environment
if [[ -f $secrets ]]; then
  # systemd would skip a line that starts with a BOM or with `export`.
  LC_ALL=C sed -e '1s/^\xef\xbb\xbf//' -e 's/\r$//' -e 's/^export  *//' -e '/^HOSTWATCH_FLAGS=/d' "$secrets" |
    awk 1 >>"$etc/environment.new" # which ends the last line
fi
echo "HOSTWATCH_FLAGS=$*" >>"$etc/environment.new"

check() {
  systemd-run --quiet --wait --pipe --collect --property=User=hostwatch \
    --property=EnvironmentFile="$etc/environment.new" \
    "$release/bin/hostwatch" check --config "$etc/hostwatch.yaml.new" "$@" </dev/null
}
check || fail "nothing was changed"
# A role that has just been granted can take several minutes to work.
for try in {1..14}; do
  check "$@" && break
  ((try < 14)) || fail "nothing was changed"
  echo "A new role may not work yet. Trying again in 30 s." >&2
  sleep 30
done

trap - EXIT
mv "$etc/environment.new" "$etc/environment"
mv "$etc/hostwatch.yaml.new" "$etc/hostwatch.yaml"
rm -rf "$root/opt/hostwatch"
ln -s "$release" "$root/opt/hostwatch"
ln -sf /opt/hostwatch/bin/hostwatch "$root/usr/local/bin/hostwatch"
install -m 644 "$clone/pipeline/embedded/watch/hostwatch.service" "$root/etc/systemd/system/"
systemctl daemon-reload
systemctl enable --quiet hostwatch
systemctl restart hostwatch
find "$releases" -mindepth 1 -maxdepth 1 ! -path "$release" -exec rm -rf {} +

# systemd restarts a service that fails, so only the same process, still there, shows that it started well.
started=$(systemctl show --value --property=MainPID hostwatch)
sleep 30
journalctl --unit=hostwatch --since=-35s --output=cat --no-pager
if [[ $started == 0 || $(systemctl show --value --property=MainPID hostwatch) != "$started" ]]; then
  fail "hostwatch did not stay up. Its log is above"
fi
echo "hostwatch is running."
