#!/usr/bin/env bash
# Runs `hostwatch watch` on an e2-micro of its own. Run it again to upgrade, or to change the config.
#
#   deploy/small-vm.sh PROJECT ZONE [WATCHED_PROJECT...]
#
# The VM goes in PROJECT, which is also the one watched unless others are named. The current folder holds
# hostwatch.yaml, and hostwatch.env with a NAME=VALUE line for each `env:` secret.
set -euo pipefail

fail() {
  echo "small-vm.sh: $*" >&2
  exit 2
}

# A new service account can take over a minute to become usable, and a new VM to accept a login.
retry() {
  local try
  for try in {1..18}; do
    "$@" && return
    echo "Trying again in 10 s ($try of 18)." >&2
    sleep 10
  done
  fail "gave up on: $*"
}

(($# >= 2)) || fail "usage: deploy/small-vm.sh PROJECT ZONE [WATCHED_PROJECT...]"
project=$1 zone=$2
shift 2
(($#)) || set -- "$project"
# These reach a shell on the VM.
for name in "$project" "$zone" "$@"; do
  [[ $name =~ ^[a-z][-a-z0-9.:]*$ ]] || fail "'$name' is not a project ID or a zone"
done
[[ -f hostwatch.yaml ]] || fail "there is no hostwatch.yaml in this folder"
command -v gcloud >/dev/null || fail "gcloud is not on the PATH"

clone=$(cd "$(dirname "$0")/.." && pwd)
# The accounts of the project example.com:shop end in @shop.example.com.iam.gserviceaccount.com.
domain=$project
[[ $project != *:* ]] || domain=${project#*:}.${project%%:*}
account=hostwatch@$domain.iam.gserviceaccount.com
vm=(hostwatch --project="$project" --zone="$zone" --quiet)

gcloud services enable compute.googleapis.com iam.googleapis.com logging.googleapis.com --project="$project"

# Listings, not `describe`, so that an error is never taken to mean that the thing does not exist.
found=$(gcloud compute instances list --project="$project" --filter='name~^hostwatch$' \
  --format='value(zone.basename(),status,serviceAccounts[0].email)')
read -r found_zone status found_account <<<"$found"
if [[ -n $found ]]; then
  [[ $found_account == "$account" ]] || fail "$project has a VM called hostwatch that this script did not make"
  [[ $found_zone == "$zone" ]] || fail "hostwatch is already in $found_zone, and two would send each alert twice"
fi

accounts=$(gcloud iam service-accounts list --project="$project" --format='value(email)')
grep -qxF "$account" <<<"$accounts" || gcloud iam service-accounts create hostwatch --project="$project"

for watched in "$@"; do
  for role in logging.viewer compute.viewer; do
    retry gcloud projects add-iam-policy-binding "$watched" --member="serviceAccount:$account" \
      --role="roles/$role" --condition=None --format=none
  done
done

case $status in
  "")
    # A VM's default scopes would allow reading neither logs nor Compute Engine.
    retry gcloud compute instances create "${vm[@]}" --machine-type=e2-micro --image-family=debian-12 \
      --image-project=debian-cloud --service-account="$account" --scopes=cloud-platform
    ;;
  TERMINATED | STOPPED) gcloud compute instances start "${vm[@]}" ;;
  SUSPENDED) gcloud compute instances resume "${vm[@]}" ;;
esac
retry gcloud compute ssh "${vm[@]}" --command=true </dev/null

own=(hostwatch.yaml)
[[ ! -f hostwatch.env ]] || own+=(hostwatch.env)
# Secrets travel inside the archive, so that no command line or VM metadata holds them.
install="set -e; d=\$(mktemp -d); trap 'sudo rm -rf \"\$d\"' EXIT; cd \"\$d\"; tar -xzf -"
install+="; sudo bash deploy/install.sh --project $*"
COPYFILE_DISABLE=1 tar -czf - --exclude=__pycache__ "${own[@]}" \
  -C "$clone" pyproject.toml setup.py README.md pipeline templates deploy/install.sh |
  gcloud compute ssh "${vm[@]}" --command="$install"

echo "Its log: gcloud compute ssh hostwatch --project=$project --zone=$zone --command='sudo journalctl -u hostwatch'"
