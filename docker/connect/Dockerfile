# Kafka Connect with Debezium's MySQL connector.
FROM maven:3.9-eclipse-temurin-17 AS jars
WORKDIR /build
COPY pom.xml .
RUN mvn -B -q dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=jars

FROM apache/kafka:4.3.1
COPY --from=jars /build/jars /opt/plugins/debezium
COPY worker.properties shop.json /etc/connect/
CMD ["/opt/kafka/bin/connect-standalone.sh", "/etc/connect/worker.properties", "/etc/connect/shop.json"]
