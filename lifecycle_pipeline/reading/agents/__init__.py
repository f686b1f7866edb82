"""What monitoring agents send: InfluxDB's line protocol, and Prometheus' remote write."""
