#!/usr/bin/env bash
# Runs a replicated group on 127.0.0.1 for a trial: one controller, and three brokers with a
# name server each. For a real deployment, see docs/replication.md.
set -euo pipefail

readonly brokers=(1 2 3)
readonly start_seconds=30 restart_seconds=5 stop_seconds=15

usage() {
	cat <<-END
		Usage: ${0##*/} DIR [PORT]

		Runs a controller and three brokers on 127.0.0.1 until Ctrl-C. Their stores, settings and
		logs are in DIR, which is created if missing, and can be used again with the same PORT.
		They take ports from PORT (default 9876) to PORT+29.

		It runs the silo command in \$SILO, or else the one beside this script or on the PATH.
	END
}

fail() {
	echo "${0##*/}: $*" >&2
	exit 1
}

find_silo() {
	local beside
	beside="$(dirname "$0")/silo"
	if [[ -z "${SILO:-}" && -f "$beside" && -x "$beside" ]]; then SILO="$beside"; fi
	silo="$(command -v "${SILO:-silo}")" || fail "can't find ${SILO:-silo}: put silo on the PATH, or set SILO to its path"
}

# Each broker has ten ports. It also listens two below its own, and one above for replicas.
namesrv_port() { echo $((first_port + 10 * ($1 - 1))); }
broker_port() { echo $(($(namesrv_port "$1") + 6)); }
http_port() { echo $(($(namesrv_port "$1") + 9)); }

write_settings() {
	cat >"$dir/broker$1.conf" <<-END
		brokerName=broker-a
		brokerIP1=127.0.0.1
		listenPort=$(broker_port "$1")
		namesrvAddr=$name_servers
		enableControllerMode=true
		controllerAddr=$controller
		flushDiskType=SYNC_FLUSH
	END
}

# start INDEX NAME COMMAND FLAG... runs silo on DIR/NAME. Index 0 is the controller.
start() {
	# A process group of its own keeps Ctrl-C from it. With stop's signal it would get two, and not stop cleanly.
	set -m
	"$silo" "$3" "$dir/$2" "${@:4}" </dev/null >>"$dir/$2.log" 2>&1 &
	set +m
	pids[$1]=$!
	names[$1]=$2
	disown # or the shell reports each death too
}

start_broker() {
	start "$1" "broker$1" serve --config "$dir/broker$1.conf" --topic orders \
		--namesrv-listen "127.0.0.1:$(namesrv_port "$1")" --http "127.0.0.1:$(http_port "$1")"
}

is_running() { [[ -n "${pids[$1]:-}" ]] && kill -0 "${pids[$1]}" 2>/dev/null; }

fail_with_log() {
	tail -n 5 "$dir/${names[$1]}.log" >&2
	fail "${names[$1]} has ended; its log is $dir/${names[$1]}.log"
}

# stop ends the controller first, so that it elects no successors to the brokers that stop.
stop() {
	trap '' INT TERM HUP
	local i deadline=$((SECONDS + stop_seconds))
	for i in "${!pids[@]}"; do
		if ! is_running "$i"; then continue; fi
		kill -TERM "${pids[i]}" 2>/dev/null || true
		kill -CONT "${pids[i]}" 2>/dev/null || true
		while is_running "$i" && ((SECONDS < deadline)); do sleep 0.05; done
		if is_running "$i"; then kill -KILL "${pids[i]}" 2>/dev/null || true; fi
	done
	echo "Stopped. The stores and logs stay in $dir."
}

# role_of prints a master's epoch and the size of its in-sync set, and nothing for any other broker.
role_of() (
	local name value is_master=0 epoch=0 in_sync=0
	exec 3<>"/dev/tcp/127.0.0.1/$(http_port "$1")"
	printf 'GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n' >&3
	while read -r -t 1 name value <&3; do
		case "${name%%\{*}" in
		silo_is_master) is_master=$value ;;
		silo_master_epoch) epoch=$value ;;
		silo_in_sync_replicas) in_sync=$value ;;
		esac
	done
	if ((is_master)); then echo "$epoch $in_sync"; fi
)

# look sets master, epoch and in_sync. If two brokers claim to be the master, the newer one is.
look() {
	local i role
	master=0 epoch=0 in_sync=0
	for i in "${brokers[@]}"; do
		role="$(role_of "$i" 2>/dev/null)" || continue
		if [[ -n "$role" ]] && ((${role% *} > epoch)); then master=$i epoch=${role% *} in_sync=${role#* }; fi
	done
}

describe() {
	if ((master == 0)); then
		echo "There is no master."
	else
		echo "broker$master (process ${pids[master]}) is the master in epoch $epoch, with $in_sync of 3 brokers in sync."
	fi
}

await_group() {
	local i deadline=$((SECONDS + start_seconds))
	while true; do
		look
		for i in "${!pids[@]}"; do is_running "$i" || fail_with_log "$i"; done
		if ((in_sync == 3)); then return; fi
		if ((SECONDS > deadline)); then fail "the group is not in sync after $start_seconds seconds; see the logs in $dir"; fi
		sleep 0.1
	done
}

print_guide() {
	local i admin
	admin="$(printf '%q' "$silo") admin --namesrv ${name_servers//;/,}"
	echo "Name servers: $name_servers (give these to clients)"
	echo "Controller:   $controller"
	for i in "${brokers[@]}"; do
		echo "broker$i:      127.0.0.1:$(broker_port "$i"), metrics at http://127.0.0.1:$(http_port "$i")/metrics"
	done
	cat <<-END

		Try this in another terminal:
		  $admin send orders --body hello
		  kill -KILL ${pids[master]}   # the master; or pause it with -STOP, and resume it with -CONT
		  $admin search orders
		  $admin replication

		A broker that ends is started again after $restart_seconds seconds. Ctrl-C stops everything.

	END
}

# supervise reports each change of the group, and starts the brokers that have ended.
supervise() {
	local i state reported="" restart_at=()
	while true; do
		is_running 0 || fail_with_log 0
		for i in "${brokers[@]}"; do
			if is_running "$i"; then
				continue
			elif [[ -n "${pids[i]}" ]]; then
				echo "$(date +%T) broker$i has ended; its log is $dir/broker$i.log."
				pids[i]="" restart_at[i]=$((SECONDS + restart_seconds))
			elif ((SECONDS >= restart_at[i])); then
				start_broker "$i"
				echo "$(date +%T) broker$i starts again, as process ${pids[i]}."
			fi
		done
		look
		state="$(describe)"
		if [[ "$state" != "$reported" ]]; then echo "$(date +%T) $state"; fi
		reported=$state
		sleep 0.5
	done
}

case "${1:-}" in -h | --help) usage && exit ;; esac
if (($# < 1 || $# > 2)) || [[ -z "$1" || "$1" == -* ]]; then usage >&2 && exit 2; fi
readonly dir=$1 first_port=${2:-9876}
if [[ ! "$first_port" =~ ^[1-9][0-9]{0,4}$ ]] || ((first_port > 65535 - 29)); then
	fail "PORT must be a number from 1 to $((65535 - 29)), not $first_port"
fi
readonly controller="127.0.0.1:$((first_port + 2))"
name_servers="127.0.0.1:$(namesrv_port 1);127.0.0.1:$(namesrv_port 2);127.0.0.1:$(namesrv_port 3)"
pids=() names=()

find_silo
# Whatever listens there would be taken for a part of the group.
for ((port = first_port; port <= first_port + 29; port++)); do
	if (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then fail "the port $port is in use: give another PORT after DIR"; fi
done
mkdir -p "$dir"
trap stop EXIT
trap 'exit 0' INT TERM HUP
start 0 controller controller --listen "$controller"
for broker in "${brokers[@]}"; do
	write_settings "$broker"
	start_broker "$broker"
done
await_group
print_guide
supervise
