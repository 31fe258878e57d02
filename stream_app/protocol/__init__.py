"""What an app keeps in Kafka, which its workers and its operators' commands both read."""
