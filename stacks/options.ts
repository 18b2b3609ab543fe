export interface ExistingVpc {
  readonly id: string;
  /** In two zones or more, each with a route to AWS's services. */
  readonly privateSubnetIds: readonly string[];
  /** Only a public load balancer needs them. */
  readonly publicSubnetIds?: readonly string[];
}

export interface DatabaseUser {
  readonly name: string;
  /** A Secrets Manager secret that holds JSON with a `password`, as RDS writes it. */
  readonly secretArn: string;
}

export interface ExistingDatabase {
  readonly host: string;
  readonly port?: number;
  readonly name: string;
  /** It gains a rule that lets the tasks in. */
  readonly securityGroupId: string;
  /** How many connections this app may take. */
  readonly maxConnections: number;
  /** The user of the workers, the supervisor and the API. */
  readonly user: DatabaseUser;
  /** The user that runs migrations and owns the tables. By default, `user`. */
  readonly owner?: DatabaseUser;
  /** The PEM certificate to trust, if RDS did not issue the server's. */
  readonly ca?: string;
}

/** docs/deploy.md lists each option's default and environment variable. */
export interface StackOptions {
  readonly stage?: string;
  readonly region?: string;
  /** Two zones for everything, and protection against deletion. On for the stages "production" and "prod". */
  readonly production?: boolean;
  /** Where alarms go. */
  readonly alertEmail?: string;
  /** The sender: `tickets@example.com` or `Tickets <tickets@example.com>`. */
  readonly emailFrom?: string;
  /** What SES verifies: the sender's address, its whole domain, or nothing because that is done. */
  readonly emailIdentity?: "address" | "domain" | "existing";
  /** An ACM certificate. With one, the API is public over HTTPS; without, it is reached only inside the VPC. */
  readonly certificateArn?: string;
  /** A prebuilt image, under a tag that never moves. Without one, the deploy builds the project's Dockerfile. */
  readonly image?: string;
  readonly architecture?: "x86_64" | "arm64";
  /** The folder with the Dockerfile and package.json. */
  readonly projectDirectory?: string;
  /** An S3 bucket, in the same region, for Terraform's state. */
  readonly stateBucket?: string;
  /** Where alarms link to. */
  readonly runbookUrl?: string;
  readonly apiTasks?: number;
  /** The TCP ports that tasks may call, besides the database's. 443 is always open. */
  readonly outboundPorts?: readonly number[];
  readonly databaseInstanceClass?: string;
  readonly existingVpc?: ExistingVpc;
  readonly existingDatabase?: ExistingDatabase;
}

const VARIABLES = {
  stage: "ONCEWARD_STAGE",
  region: "AWS_REGION",
  alertEmail: "ONCEWARD_ALERT_EMAIL",
  emailFrom: "ONCEWARD_EMAIL_FROM",
  emailIdentity: "ONCEWARD_EMAIL_IDENTITY",
  certificateArn: "ONCEWARD_CERTIFICATE_ARN",
  image: "ONCEWARD_IMAGE",
  stateBucket: "ONCEWARD_STATE_BUCKET",
  runbookUrl: "ONCEWARD_RUNBOOK_URL",
} satisfies Partial<Record<keyof StackOptions, string>>;

export function optionsFromEnvironment(env: NodeJS.ProcessEnv): StackOptions {
  const values = Object.entries(VARIABLES).map(([option, variable]) => [option, env[variable]?.trim()]);
  return Object.fromEntries(values.filter(([, value]) => value));
}

function defaultsFor({ stage = "dev", production = ["production", "prod"].includes(stage) }: StackOptions) {
  return {
    stage,
    production,
    region: "us-east-1",
    emailIdentity: "address" as const,
    architecture: "x86_64" as const,
    projectDirectory: process.cwd(),
    runbookUrl: "docs/runbook.md",
    apiTasks: production ? 2 : 1,
    outboundPorts: [],
    databaseInstanceClass: "db.t4g.medium",
  };
}

export type Options = StackOptions & Required<Pick<StackOptions, keyof ReturnType<typeof defaultsFor>>>;

export function withDefaults(options: StackOptions): Options {
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  return { ...defaultsFor(options), ...Object.fromEntries(given) };
}

export const supervisorTasks = (options: Options): number => (options.production ? 2 : 1);

/** Terraform checks its own variables with the same pattern. */
export const ADDRESS_PATTERN = "^[A-Za-z0-9._%+'-]+@[A-Za-z0-9-]+([.][A-Za-z0-9-]+)+$";

/** The address in `Name <address>`. */
export const addressOf = (sender: string): string => /<([^<>]*)>$/.exec(sender)?.[1] ?? sender;
