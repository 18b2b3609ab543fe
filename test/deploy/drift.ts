/** What a second plan may change, because moto does not keep it or gives it back in another form. */
const EMULATOR_DRIFT: Record<string, string> = {
  "aws_db_parameter_group.parameter": "moto does not list the parameters that a user set",
  "aws_lambda_function.logging_config": "moto does not keep it",
  "aws_sns_topic.fifo_throughput_scope": "moto does not keep it",
  "aws_sqs_queue.redrive_policy": "moto adds spaces to the JSON",
  "aws_vpc_security_group_egress_rule.description": "moto drops it from a rule that names a group",
  "aws_vpc_security_group_ingress_rule.description": "moto drops it from a rule that names a group",
};

export const unexplained = (changes: Map<string, string>) =>
  [...changes].filter(([attribute]) => !(attribute in EMULATOR_DRIFT));
