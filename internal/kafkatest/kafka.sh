#!/usr/bin/env bash
# Runs one Apache Kafka node on loopback for tests. Needs Java 17 or later, Maven and OpenSSL.
#
#   kafka.sh start   start an empty broker and print the variables that point the tests at it
#   kafka.sh stop    stop it and delete its data
#   kafka.sh libs    print the folder of its jars
#
# WEIR_KAFKA_PORT (default 9092) is the plaintext port. The next three ports serve SASL/SCRAM over TLS, mutual TLS
# and the controller. The plaintext port is a super user; the secured ports are subject to ACLs.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
port=${WEIR_KAFKA_PORT:-9092}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir
libs=$cache/kafka-$(cksum <"$here/pom.xml" | cut -d' ' -f1)
dir=$cache/broker-$port

fetch() {
	[ -d "$libs" ] && return
	mvn -q -B -f "$here/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies \
		-DoutputDirectory="$libs.part" >&2
	mv "$libs.part" "$libs"
}

certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" \
		-addext subjectAltName=IP:127.0.0.1 -keyout "$dir/$1.key" -out "$dir/$1.crt" 2>"$dir/openssl.log"
	cat "$dir/$1.key" "$dir/$1.crt" >"$dir/$1.pem"
}

configure() {
	local listeners="PLAINTEXT://127.0.0.1:$port,SASL_SSL://127.0.0.1:$((port + 1)),SSL://127.0.0.1:$((port + 2))"
	cat "$here/broker.properties" - >"$dir/server.properties" <<-END
		node.id=0
		controller.quorum.voters=0@127.0.0.1:$((port + 3))
		listeners=$listeners,CONTROLLER://127.0.0.1:$((port + 3))
		advertised.listeners=$listeners
		listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT
		ssl.keystore.type=PEM
		ssl.keystore.location=$dir/broker.pem
		ssl.truststore.type=PEM
		ssl.truststore.location=$dir/client.crt
		listener.name.ssl.ssl.client.auth=required
		sasl.enabled.mechanisms=SCRAM-SHA-256
		listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
		authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
		super.users=User:ANONYMOUS
		log.dirs=$dir/data
		offsets.topic.replication.factor=1
		offsets.topic.num.partitions=3
		transaction.state.log.replication.factor=1
		transaction.state.log.min.isr=1
		transaction.state.log.num.partitions=3
		share.coordinator.state.topic.replication.factor=1
		share.coordinator.state.topic.min.isr=1
		share.coordinator.state.topic.num.partitions=3
		group.consumer.session.timeout.ms=6000
		group.consumer.heartbeat.interval.ms=200
		log.cleaner.backoff.ms=200
	END
}

stop() {
	# The id counts only while it still belongs to this broker.
	if [ -f "$dir/pid" ] && ps -o args= -ww -p "$(cat "$dir/pid")" | grep -qF "$dir/server.properties"; then
		kill -KILL "$(cat "$dir/pid")"
	fi
	rm -rf "$dir"
}

start() {
	stop
	mkdir -p "$dir"
	fetch
	certificate broker
	certificate client
	configure
	java -cp "$libs/*" kafka.tools.StorageTool format -t d2Vpci10ZXN0LWJyb2tlcg -c "$dir/server.properties" >"$dir/log" 2>&1
	nohup java -Xms256m -Xmx1g -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
		-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info -cp "$libs/*" \
		kafka.Kafka "$dir/server.properties" >>"$dir/log" 2>&1 </dev/null &
	echo $! >"$dir/pid"
	for _ in $(seq 240); do
		if grep -q 'Kafka Server started' "$dir/log"; then
			echo "export WEIR_KAFKA=127.0.0.1:$port WEIR_KAFKA_CERTS=$dir"
			return
		fi
		kill -0 "$(cat "$dir/pid")" 2>/dev/null || break
		sleep 0.5
	done
	tail -n 30 "$dir/log" >&2
	echo "kafka.sh: the broker did not start" >&2
	exit 1
}

case ${1:-} in
start | stop) "$1" ;;
libs) fetch && echo "$libs" ;;
*) echo "usage: $0 start|stop|libs" >&2 && exit 2 ;;
esac
