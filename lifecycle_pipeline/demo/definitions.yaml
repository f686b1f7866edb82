rules:
  purge: {older_than: 2 years, delete: true}

strategies:
  metrics:
    description: Detail for a week, trends for two years.
    rules:
      - {older_than: 7 days, aggregate: 1 hour}
      - {older_than: 1 month, aggregate: 1 day, every: 1 day}
      - purge
  billing:
    rules:
      - {older_than: 1 month, aggregate: 1 day}
      - {older_than: 6 months, aggregate: 1 month}
  short_lived:
    rules:
      - {older_than: 2 days, aggregate: 15 minutes}
      - {older_than: 14 days, delete: true}

datasets:
  servers:
    description: Load of 20 servers, sampled every minute.
    time_field: time
    strategy: metrics
    tags: [infrastructure]
    fields:
      time: {type: datetime}
      host: {type: text, description: The server's name, drop_at_rule: 2}
      region: {type: text}
      cpu: {type: float, unit: "%", description: Processor time in use, operations: [AVG, MAX]}
      memory: {type: float, unit: "%", description: Memory in use, operations: [AVG, MAX]}
      requests: {type: integer, description: Requests served since the last sample, operations: [SUM]}
      bytes_sent: {type: integer, description: A counter that restarts with its server, operations: [INCREASE, RATE], drop_at_rule: 2}
  meters:
    description: Hourly readings of the electricity meters of 30 shops in Brussels.
    time_field: time
    timezone: Europe/Brussels
    strategy: billing
    tags: [energy, billing]
    fields:
      time: {type: datetime}
      meter: {type: text}
      tariff: {type: text}
      energy: {type: decimal, scale: 3, unit: kWh, description: What the meter shows, operations: [INCREASE, LAST]}
      power: {type: float, unit: kW, max: 15, operations: [TAVG, MAX]}
  web_requests:
    description: Response times of eight services. It is left inactive, for you to activate.
    time_field: time
    strategy: short_lived
    tags: [infrastructure]
    fields:
      time: {type: datetime}
      service: {type: text}
      latency: {type: float, unit: ms, operations: [MEDIAN, P99, MAX]}
      bytes_sent: {type: integer, operations: [SUM]}
