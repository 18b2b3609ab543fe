import { DbInstance } from "@cdktf/provider-aws/lib/db-instance/index.js";
import { DbParameterGroup } from "@cdktf/provider-aws/lib/db-parameter-group/index.js";
import { DbSubnetGroup } from "@cdktf/provider-aws/lib/db-subnet-group/index.js";
import { type Access, combine } from "./access.ts";
import { arnOf, type Context, literal } from "./context.ts";
import { allow } from "./iam.ts";
import type { Network } from "./network.ts";
import type { DatabaseUser, ExistingDatabase } from "./options.ts";
import { readSecrets } from "./secrets.ts";
import { createGroup, type Group } from "./security-groups.ts";

export interface Database {
  readonly group: Group;
  readonly port: number;
  /** For every process but the migration. */
  readonly asApp: Access;
  readonly asOwner: Access;
}

const POSTGRES_PORT = 5432;
const POSTGRES_VERSION = "17";
const DATABASE_NAME = "app";
const USERS = { master: "onceward_master", owner: "onceward_owner", app: "onceward_app" };

const login = (host: string, port: number, name: string, user: string): Record<string, string> => ({
  ONCEWARD_DATABASE_HOST: host,
  ONCEWARD_DATABASE_PORT: String(port),
  ONCEWARD_DATABASE_NAME: name,
  ONCEWARD_DATABASE_USER: user,
});

function useDatabase(existing: ExistingDatabase): Database {
  const { host, port = POSTGRES_PORT, name, user, owner = user, ca } = existing;
  const as = ({ name: userName, secretArn }: DatabaseUser): Access => ({
    environment: {
      ...login(host, port, name, userName),
      ONCEWARD_DATABASE_SECRET: secretArn,
      ...(ca && { ONCEWARD_DATABASE_CA: literal(ca) }),
    },
    statements: [readSecrets([secretArn])],
  });
  return {
    group: { name: "database", id: existing.securityGroupId, rules: [] },
    port,
    asApp: as(user),
    asOwner: combine(as(owner), { environment: { ONCEWARD_DATABASE_APP_USER: user.name } }),
  };
}

function createInstance({ scope, topology, options }: Context, network: Network, group: Group): DbInstance {
  const { prefix } = topology;
  const { production } = options;
  const subnets = new DbSubnetGroup(scope, "database_subnets", {
    name: prefix,
    subnetIds: network.privateSubnetIds,
  });
  const parameters = new DbParameterGroup(scope, "database_parameters", {
    name: `${prefix}-postgres${POSTGRES_VERSION}`,
    family: `postgres${POSTGRES_VERSION}`,
    parameter: [{ name: "rds.force_ssl", value: "1", applyMethod: "pending-reboot" }],
  });
  return new DbInstance(scope, "database", {
    identifier: prefix,
    engine: "postgres",
    engineVersion: POSTGRES_VERSION,
    autoMinorVersionUpgrade: true,
    instanceClass: options.databaseInstanceClass,
    // The connection budget was checked against this class, so it cannot wait for a maintenance window.
    applyImmediately: true,
    dbName: DATABASE_NAME,
    port: POSTGRES_PORT,
    username: USERS.master,
    manageMasterUserPassword: true,
    iamDatabaseAuthenticationEnabled: true,
    storageType: "gp3",
    allocatedStorage: 20,
    maxAllocatedStorage: 1000,
    storageEncrypted: true,
    publiclyAccessible: false,
    dbSubnetGroupName: subnets.name,
    parameterGroupName: parameters.name,
    vpcSecurityGroupIds: [group.id],
    backupRetentionPeriod: production ? 14 : 3,
    copyTagsToSnapshot: true,
    multiAz: production,
    deletionProtection: production,
    deleteAutomatedBackups: !production,
    skipFinalSnapshot: !production,
    finalSnapshotIdentifier: production ? `${prefix}-final` : undefined,
  });
}

export function createDatabase(context: Context, network: Network): Database {
  if (context.options.existingDatabase) return useDatabase(context.options.existingDatabase);
  const group = createGroup(context, network, "database");
  const instance = createInstance(context, network, group);
  const as = (user: string): Access => ({
    environment: login(instance.address, POSTGRES_PORT, DATABASE_NAME, user),
    statements: [
      allow(["rds-db:connect"], [arnOf(context, "rds-db", `dbuser:${instance.resourceId}/${user}`)]),
    ],
  });
  const masterSecret = instance.masterUserSecret.get(0).secretArn;
  const createsRoles: Access = {
    environment: {
      ONCEWARD_DATABASE_MASTER_USER: USERS.master,
      ONCEWARD_DATABASE_MASTER_SECRET: masterSecret,
      ONCEWARD_DATABASE_APP_USER: USERS.app,
    },
    statements: [readSecrets([masterSecret])],
  };
  return {
    group,
    port: POSTGRES_PORT,
    asApp: as(USERS.app),
    asOwner: combine(as(USERS.owner), createsRoles),
  };
}
