<annotation>
  <size><width>160</width><height>120</height></size>
</annotation>
