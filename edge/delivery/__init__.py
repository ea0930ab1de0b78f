"""Store alerts in the outbox, and publish them over MQTT."""
