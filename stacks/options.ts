import { misspeltAs } from "../services/app/unknown-options.ts";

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

/** A Fargate service that runs several consumers in one process. docs/reference/stack-options.md has the defaults. */
export interface SharedService {
  /** Their names, or "all" for each one on Fargate that no other shared service names. */
  readonly consumers: readonly string[] | "all";
  /** The supervisor runs here too. */
  readonly supervisor?: boolean;
  readonly cpu?: number;
  readonly memoryMiB?: number;
  readonly minTasks?: number;
  readonly maxTasks?: number;
  /** The database connections that the consumers of one task share. */
  readonly poolSize?: number;
  readonly spot?: boolean;
}

export interface GitHubDeploys {
  /** As GitHub's tokens name it: `acme@123/shop@456`, or `acme/shop` if it was made before 15 July 2026. */
  readonly repository: string;
  /** The branch whose pushes are planned and deployed. By default, `main`. */
  readonly branch?: string;
  /** An account has one OIDC provider for GitHub. Set this in one stage, if the account has none. */
  readonly createOidcProvider?: boolean;
}

/** docs/reference/stack-options.md lists each option's default and environment variable. */
export interface StackOptions {
  readonly stage?: string;
  readonly region?: string;
  /** "none" makes only the messaging, its alarms, and a policy for each process that you run yourself. */
  readonly compute?: "fargate" | "none";
  /** With no compute: the metrics that your processes print reach CloudWatch, so alarms may read them. */
  readonly processMetrics?: boolean;
  /** Two zones for everything, and protection against deletion. On for the stages "production" and "prod". */
  readonly production?: boolean;
  /** "small" runs everything in one task, with a small database and no NAT gateway. */
  readonly size?: "standard" | "small";
  /** By the name of the service. A consumer that is in none has a service of its own. */
  readonly sharedServices?: Readonly<Record<string, SharedService>>;
  /** What a production deploy may delete or replace, such as `queue:shop-production-ship`. */
  readonly allowLoss?: readonly string[];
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
  /** The fewest tasks of the API. */
  readonly apiTasks?: number;
  readonly apiMaxTasks?: number;
  readonly apiCpu?: number;
  readonly apiMemoryMiB?: number;
  /** Laid over the API's own `environment`. */
  readonly apiEnvironment?: Readonly<Record<string, string>>;
  /** Which load balancers the API has. A running stage goes from one to the other through "both". */
  readonly apiAccess?: "internal" | "public" | "both";
  /** The TCP ports that tasks may call, besides the database's. 443 is always open. */
  readonly outboundPorts?: readonly number[];
  readonly databaseEngine?: "postgres" | "aurora-postgresql";
  readonly databaseInstanceClass?: string;
  /** The PEM certificates to trust in place of the RDS roots that Onceward has. */
  readonly databaseCa?: string;
  /** How long a deploy waits for the migrations before it stops them and fails. */
  readonly migrationTimeoutMinutes?: number;
  /** How many images are kept besides the one that runs. */
  readonly keptImages?: number;
  /** The `<app>/<stage>` of whose database this stage's is a restored copy. */
  readonly takeOverDatabaseFrom?: string;
  readonly existingVpc?: ExistingVpc;
  readonly existingDatabase?: ExistingDatabase;
  readonly vpcCidr?: string;
  /** How many zones, or their names. */
  readonly vpcZones?: number | readonly string[];
  /** The AWS services to reach through interface endpoints, such as `sqs` or `ecr.dkr`. */
  readonly vpcEndpoints?: readonly string[];
  /** For every resource, besides `App` and `Stage`. */
  readonly tags?: Readonly<Record<string, string>>;
  /** For every role. */
  readonly permissionsBoundaryArn?: string;
  /** The role that the deploy assumes, for everything but the state's bucket. */
  readonly assumeRoleArn?: string;
  /** A deploy to any other account fails before it changes anything. */
  readonly allowedAccountIds?: readonly string[];
  /** Your own key for the topics, queues, database, secrets, logs and images. */
  readonly kmsKeyArn?: string;
  /** Makes the roles with which GitHub Actions plans and deploys. */
  readonly github?: GitHubDeploys;
  /** The exact version of Terraform's AWS provider. */
  readonly awsProviderVersion?: string;
  /** Options for one stage. Each replaces the option of the same name. */
  readonly stages?: Readonly<Record<string, Omit<StackOptions, "stage" | "stages">>>;
}

export const VARIABLES: Partial<Record<keyof StackOptions, string>> = {
  stage: "ONCEWARD_STAGE",
  region: "AWS_REGION",
  size: "ONCEWARD_SIZE",
  alertEmail: "ONCEWARD_ALERT_EMAIL",
  emailFrom: "ONCEWARD_EMAIL_FROM",
  emailIdentity: "ONCEWARD_EMAIL_IDENTITY",
  certificateArn: "ONCEWARD_CERTIFICATE_ARN",
  apiAccess: "ONCEWARD_API_ACCESS",
  databaseCa: "ONCEWARD_DATABASE_CA",
  image: "ONCEWARD_IMAGE",
  stateBucket: "ONCEWARD_STATE_BUCKET",
  runbookUrl: "ONCEWARD_RUNBOOK_URL",
};

/** Other processes' variables start the same way, so only a name that is nearly one of these is known to be wrong. */
export function* misspeltVariables(env: NodeJS.ProcessEnv): Iterable<string> {
  const known = [...Object.values(VARIABLES), "ONCEWARD_ALLOW_LOSS"];
  for (const name of Object.keys(env).filter(
    (each) => each.startsWith("ONCEWARD_") && !known.includes(each),
  )) {
    const [meant] = misspeltAs(name, known);
    if (meant) yield `${name} is set, and nothing reads it. Did you mean ${meant}?`;
  }
}

export function optionsFromEnvironment(env: NodeJS.ProcessEnv): StackOptions {
  const values = Object.entries(VARIABLES).map(([option, variable]) => [option, env[variable]?.trim()]);
  const allowLoss = env.ONCEWARD_ALLOW_LOSS?.match(/[^\s,]+/g);
  return Object.fromEntries([...values, ["allowLoss", allowLoss]].filter(([, value]) => value));
}

const DEFAULT_STAGE = "dev";

function defaultsFor({
  stage = DEFAULT_STAGE,
  production = ["production", "prod"].includes(stage),
  size = "standard",
  databaseEngine = "postgres",
}: StackOptions) {
  return {
    stage,
    production,
    size,
    region: "us-east-1",
    compute: "fargate" as const,
    emailIdentity: "address" as const,
    architecture: "x86_64" as const,
    projectDirectory: process.cwd(),
    runbookUrl: "docs/runbook.md",
    apiTasks: production ? 2 : 1,
    apiCpu: 256,
    apiMemoryMiB: 512,
    outboundPorts: [],
    databaseEngine,
    // A micro has 1 GiB, of which IAM logins alone may take 1,000 MiB. Aurora starts at medium.
    databaseInstanceClass:
      size === "small" && databaseEngine === "postgres" ? "db.t4g.small" : "db.t4g.medium",
    migrationTimeoutMinutes: 60,
    keptImages: 20,
    allowLoss: [],
  };
}

export type Options = StackOptions & Required<Pick<StackOptions, keyof ReturnType<typeof defaultsFor>>>;

export const defined = (options: StackOptions = {}): StackOptions =>
  Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));

/** The options that were given for the chosen stage. */
export const forStage = (options: StackOptions): StackOptions => ({
  ...defined(options),
  ...defined(options.stages?.[options.stage ?? DEFAULT_STAGE]),
});

export function withDefaults(options: StackOptions): Options {
  const given = forStage(options);
  return { ...defaultsFor(given), ...given };
}

export const hasCompute = (options: Options): boolean => options.compute !== "none";

/** The stack's own tasks log to CloudWatch, which finds the metrics in their lines. */
export const hasProcessMetrics = (options: Options): boolean =>
  hasCompute(options) || options.processMetrics === true;

export const isSmall = (options: Options): boolean => options.size === "small";

/** Whether the database has a standby in a second zone. */
export const hasStandby = (options: Options): boolean => options.production && !isSmall(options);

/** With no NAT gateway, a task reaches the internet from an address of its own. */
export const hasPublicTasks = (options: Options): boolean => isSmall(options) && !options.existingVpc;

export type BalancerKind = "internal" | "public";

export function balancerKinds(options: Options): BalancerKind[] {
  const { apiAccess, certificateArn } = options;
  if (apiAccess) return apiAccess === "both" ? ["public", "internal"] : [apiAccess];
  if (certificateArn) return ["public"];
  return isSmall(options) ? [] : ["internal"];
}

export const supervisorTasks = (options: Options): number => (options.production ? 2 : 1);

/** Terraform checks its own variables with the same pattern. */
export const ADDRESS_PATTERN = "^[A-Za-z0-9._%+'-]+@[A-Za-z0-9-]+([.][A-Za-z0-9-]+)+$";

/** The address in `Name <address>`. */
export const addressOf = (sender: string): string => /<([^<>]*)>$/.exec(sender)?.[1] ?? sender;
