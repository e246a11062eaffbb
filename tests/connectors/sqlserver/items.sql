USE [shop]
GO
/****** Object:  UserDefinedDataType [dbo].[Name] ******/
CREATE TYPE [dbo].[Name] FROM [nvarchar](50) NULL
GO
SET ANSI_NULLS ON
GO
CREATE TABLE [dbo].[items](
	[id] [int] IDENTITY(1,1) NOT FOR REPLICATION NOT NULL,
	[flag] [bit] NULL,
	[tiny] [tinyint] NULL,
	[small] [smallint] SPARSE  NULL,
	[big] [bigint] NULL,
	[price] [decimal](12, 3) NULL,
	[cash] [money] NULL,
	[coins] [smallmoney] NULL,
	[single] [real] NULL,
	[wide] [float] NULL,
	[day] [date] NULL,
	[clock0] [time](0) NULL,
	[clock7] [time](7) NULL,
	[old] [datetime] NULL,
	[minute] [smalldatetime] NULL,
	[at3] [datetime2](3) NULL,
	[at6] [datetime2](6) NULL,
	[at7] [datetime2](7) NULL,
	[zoned] [datetimeoffset](7) NULL,
	[code] [char](4) COLLATE Latin1_General_CI_AS NULL,
	[label] [dbo].[Name] NULL,
	[body] [varchar](max) MASKED WITH (FUNCTION = 'default()') NULL,
	[guid] [uniqueidentifier] ROWGUIDCOL  NULL,
	[doc] [xml] NULL,
	[bytes] [varbinary](8) NULL,
	[version] [timestamp] NOT NULL,
	[node] [hierarchyid] NULL,
	[place] [geography] NULL,
	[anything] [sql_variant] NULL,
	[twice]  AS ([id]*(2)) PERSISTED,
 CONSTRAINT [PK_items] PRIMARY KEY CLUSTERED
(
	[id] ASC
)WITH (PAD_INDEX = OFF, STATISTICS_NORECOMPUTE = OFF) ON [PRIMARY]
) ON [PRIMARY] TEXTIMAGE_ON [PRIMARY]
GO
ALTER TABLE [dbo].[items] ADD  CONSTRAINT [DF_code]  DEFAULT (N'x') FOR [code]
GO
ALTER TABLE [dbo].[items]  WITH CHECK ADD  CONSTRAINT [CK_tiny] CHECK  (([tiny]>(0)))
GO
CREATE PROCEDURE [dbo].[undo] AS BEGIN SET NOCOUNT ON; ALTER TABLE [dbo].[items] DROP COLUMN [flag]; END
GO
EXEC sys.sp_addextendedproperty @name=N'MS_Description', @value=N'It''s here', @level0type=N'SCHEMA'
GO
